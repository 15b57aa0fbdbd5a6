project(
  'skscene', 'c', 'cpp', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'cpp_std=c++20'],
)

py = import('python').find_installation(pure: false)

subdir('skscene/_kernels')

caches = ['__pycache__']
foreach package : [
  '_core', '_format', '_kernels', '_preprocessing', '_runtime', '_vectorize',
  '_vectorize/descriptors', '_vectorize/encodings', '_vectorize/networks', 'classifier',
  'classifier/_solvers', 'cli', 'datasets', 'encoding', 'evaluation', 'feature', 'io',
  'io/_collection', 'io/_geo', 'io/_image', 'latent', 'metrics', 'plot', 'search', 'svm',
]
  caches += package / '__pycache__'
endforeach

install_subdir(
  'skscene',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: kernel_sources + ['_kernels/meson.build'],
  exclude_directories: caches,
)
