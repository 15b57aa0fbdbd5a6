kernels = [
  'additive_kernels',
  'block_matching',
  'block_normalization',
  'centroids',
  'coordinate_grouping',
  'fisher',
  'fused_fisher',
  'intensity',
  'latent_codes',
  'nearest_l1',
  'nearest_l2',
  'orientation_histograms',
  'otc',
  'projection',
  'resample',
  'self_similarity',
]
declarations = [
  'fast_power',
  'fisher_vector',
  'gemm_float32',
  'gemm_int16',
  'lane_transpose',
  'mixture',
  'otc_curves',
  'separable_filter',
  'sift',
  'simd',
  'sorting_networks',
]

cpp = meson.get_compiler('cpp')
cython = find_program(meson.get_compiler('cython').cmd_array()[0])

xsimd = dependency('xsimd', version: '>=14', required: false)
if not xsimd.found()
  include_directory = run_command(
    py, '-c', 'import pythran; print(pythran.get_include())', check: true,
  ).stdout().strip()
  xsimd = declare_dependency(compile_args: ['-I' + include_directory])
endif

level_flags = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  if cpp.get_argument_syntax() == 'msvc'
    level_flags += {'avx2': ['/arch:AVX2'], 'avx512': ['/arch:AVX512']}
  else
    avx2_flags = ['-mavx2', '-mfma', '-mbmi', '-mpopcnt']
    avx512_flags = ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mavx512bw', '-mavx512vl']
    level_flags += {'avx2': avx2_flags, 'avx512': avx2_flags + avx512_flags}
  endif
endif

boundscheck = get_option('boundscheck')
directives = ','.join([
  'boundscheck=' + boundscheck.to_string('True', 'False'),
  'initializedcheck=' + boundscheck.to_string('True', 'False'),
  'wraparound=False',
  'cdivision=True',
  'auto_pickle=False',
])
# GCC 12 reports false uninitialized-variable warnings in its AVX-512 headers.
common_args = cpp.get_supported_arguments(
  '-fno-math-errno', '-Wno-maybe-uninitialized', '-Wno-uninitialized',
)
common_args += boundscheck ? ['-D_GLIBCXX_ASSERTIONS'] : []

# The memoryview utility code is compiled once, not into every module.
utility_source = custom_target(
  output: '_cyutility.cpp',
  command: [cython, '-3', '--cplus', '--generate-shared=' + meson.current_build_dir() / '_cyutility.cpp'],
)
py.extension_module('_cyutility', utility_source, install: true, subdir: 'skscene/_kernels')

modules = {'_cpu': ['cpu', []]}
foreach level, flags : level_flags
  foreach kernel : kernels
    modules += {f'_@kernel@_@level@': [kernel, flags]}
  endforeach
endforeach

foreach name, module : modules
  source_name = module[0]
  simd_flags = module[1]
  source = custom_target(
    input: source_name + '.pyx',
    output: name + '.cpp',
    depfile: name + '.cpp.dep',
    command: [
      cython, '-3', '--cplus', '--depfile', '-X', directives,
      '--shared=skscene._kernels._cyutility', '--module-name', 'skscene._kernels.' + name,
      '-I', meson.project_source_root(), '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  # Hidden visibility stops the linker from merging inline functions of different instruction sets.
  py.extension_module(
    name, source,
    cpp_args: common_args + simd_flags,
    dependencies: xsimd,
    gnu_symbol_visibility: 'inlineshidden',
    install: true,
    subdir: 'skscene/_kernels',
  )
endforeach

kernel_sources = []
foreach name : kernels + ['cpu']
  kernel_sources += f'_kernels/@name@.pyx'
endforeach
foreach name : declarations
  kernel_sources += f'_kernels/@name@.pxd'
endforeach
