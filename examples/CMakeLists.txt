add_executable(quickstart quickstart/quickstart.cpp)
target_link_libraries(quickstart PRIVATE tensorhold::tensorhold)
