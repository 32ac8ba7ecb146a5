from greeter import greet


def test_greets() -> None:
    assert greet("ada") == "Hello, Ada"
