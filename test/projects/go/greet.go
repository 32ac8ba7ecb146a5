package greeter

func Greet(who string) string {
	return "Hello, " + who
}
