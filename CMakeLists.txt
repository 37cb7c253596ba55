cmake_minimum_required(VERSION 3.18...3.31)
project(recurra LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # it would mix code of different instruction sets

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

option(RECURRA_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(RECURRA_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -DRECURRA_SANITIZE")
endif()

add_subdirectory(csrc)
nanobind_add_module(_core NOMINSIZE csrc/module.cpp) # windows.h has loops that need inlining
target_link_libraries(_core PRIVATE recurra_kernel)
install(TARGETS _core LIBRARY DESTINATION recurra/kernels)
