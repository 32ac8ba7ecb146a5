cmake_minimum_required(VERSION 3.20)
project(greeter CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(GTest REQUIRED)

add_library(greeter greet.cpp)
add_executable(greet_test greet_test.cpp)
target_link_libraries(greet_test greeter GTest::gtest_main)

enable_testing()
add_test(NAME greets COMMAND greet_test)
