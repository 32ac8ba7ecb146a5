use heck::ToTitleCase;

pub fn greet(who: &str) -> String {
    format!("Hello, {}", who.to_title_case())
}
