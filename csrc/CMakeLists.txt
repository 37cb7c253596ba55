# The kernel without its Python binding: one source, compiled once per instruction set.
add_library(recurra_kernel STATIC dispatch.cpp stack.cpp buffer.cpp)
target_include_directories(recurra_kernel PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

function(add_variant name lanes registers)
  add_library(variant_${name} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel.cpp)
  target_compile_definitions(variant_${name} PRIVATE
    RECURRA_VARIANT=${name} RECURRA_LANES=${lanes} RECURRA_REGISTERS=${registers})
  # Short row copies must stay inline, not turn into calls of memmove.
  target_compile_options(variant_${name} PRIVATE -ffp-contract=fast -fno-math-errno
    $<IF:$<CXX_COMPILER_ID:GNU>,-fno-tree-loop-distribute-patterns,-fno-builtin-memmove> ${ARGN})
  target_sources(recurra_kernel PRIVATE $<TARGET_OBJECTS:variant_${name}>)
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstdint RECURRA_X86)
check_cxx_symbol_exists(__aarch64__ cstdint RECURRA_ARM)

add_variant(baseline 4 16)
if(RECURRA_X86)
  add_variant(avx2 8 16 -mavx2 -mfma)
  add_variant(avx512 16 32 -mavx512f -mfma)
elseif(RECURRA_ARM)
  add_variant(neon 4 32)
endif()
