#include <gtest/gtest.h>

std::string greet(const std::string& who);

TEST(Greeter, Greets) { EXPECT_EQ(greet("Ada"), "Hello, Ada"); }
