from inflection import titleize


def greet(who: str) -> str:
    return f"Hello, {titleize(who)}"
