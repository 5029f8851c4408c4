file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorhold SHARED ${sources})
add_library(tensorhold::tensorhold ALIAS tensorhold)
target_compile_features(tensorhold PUBLIC cxx_std_20)
target_include_directories(tensorhold
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tensorhold
    PUBLIC tensorhold_cuda_headers
    PRIVATE fmt::fmt-header-only ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tensorhold PRIVATE -fno-semantic-interposition)
set_target_properties(tensorhold PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR})
