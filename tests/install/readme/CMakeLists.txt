# A new user's project, to which routes.sh adds the README's example. It fetches Tensorhold if REPOSITORY is a git URL.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(tensorhold GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
    FetchContent_MakeAvailable(tensorhold)
else()
    find_package(tensorhold 0.2 REQUIRED)
endif()

add_executable(example example.cpp)
target_link_libraries(example PRIVATE tensorhold::tensorhold)
set_target_properties(example PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS example)
