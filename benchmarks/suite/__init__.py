"""asv benchmarks. If SKSCENE_BENCH_SMALL is set, each uses only its smallest inputs."""
