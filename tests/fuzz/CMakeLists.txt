# scripts/fuzz.sh builds this with Clang. Here it is never built: it gives clang-tidy the command.
add_library(fuzzTarget OBJECT EXCLUDE_FROM_ALL target.cpp)
target_link_libraries(fuzzTarget PRIVATE tensorhold_test_base)
