# What a wheel holds besides the files of python/tensorhold.

set_target_properties(tensorhold_python PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS tensorhold_python LIBRARY DESTINATION tensorhold)
# A wheel holds no links, so the library goes in once, under the name that the loader asks for.
install(PROGRAMS $<TARGET_FILE:tensorhold> RENAME $<TARGET_SONAME_FILE_NAME:tensorhold> DESTINATION tensorhold)
# For the PyTorch shim.
install(DIRECTORY include DESTINATION tensorhold FILES_MATCHING PATTERN *.h)
# `make wheel`, whose wheels are handed on, gathers the licences of the libraries in them.
if(TENSORHOLD_NOTICES)
    install(FILES ${TENSORHOLD_NOTICES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
endif()

if(TENSORHOLD_BUILD_CLI)
    set_target_properties(tensorhold_cli PROPERTIES INSTALL_RPATH $ORIGIN/..)
    install(TARGETS tensorhold_cli RUNTIME DESTINATION tensorhold/bin)
    install(PROGRAMS scripts/wheel/command.py RENAME tensorhold DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
