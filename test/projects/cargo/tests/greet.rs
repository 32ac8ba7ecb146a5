#[test]
fn greets() {
    assert_eq!(greeter::greet("ada"), "Hello, Ada");
}
