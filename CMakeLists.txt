cmake_minimum_required(VERSION 3.20.6...3.28 FATAL_ERROR)

project(ProstateTextureCAD)

# The three addresses exist only once the repository is published: see docs/publishing.md.
set(EXTENSION_HOMEPAGE "")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")
set(EXTENSION_CONTRIBUTORS "The ProstateTextureCAD contributors")
set(EXTENSION_DESCRIPTION "Maps the probability of significant prostate cancer on MRI, and collects reviewed cases to train better models. For research use only; the code is Apache-2.0, and the bundled models are for non-commercial use (CC BY-NC 4.0), as is the PI-CAI data that trained them.")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(ProstateTextureCAD)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
