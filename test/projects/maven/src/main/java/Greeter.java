class Greeter {
  static String greet(String who) {
    return "Hello, " + who;
  }
}
