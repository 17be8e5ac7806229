# The benchmark. It runs from the build tree, and is never installed.

add_library(bench_worker STATIC process.c worker.c)
target_link_libraries(bench_worker PUBLIC rd_proto Threads::Threads)

add_executable(ringd-bench
  bare_nng.c cases.c client.c daemon.c durability.c events.c group.c main.c many_callers.c
  many_kernels.c memory.c messaging.c model_client.c models.c mps.c nats.c plan.c recovery.c
  report.c rig.c rows.c scrape.c script.c stalls.c sweep.c trial.c)
target_link_libraries(ringd-bench PRIVATE bench_worker ringd_shared nng::nng PkgConfig::nats m)
target_sources(ringd-bench PRIVATE bare_http.c http2.c inference_client.c inference_servers.c)
target_link_libraries(ringd-bench PRIVATE rd_inference PkgConfig::microhttpd PkgConfig::nghttp2)
rd_stage(kernels share/ringd/bench)
rd_stage(python share/ringd/bench-python)

if(CUDAToolkit_FOUND)
  add_executable(ringd-bench-gpu bare_copy.c bare_gpu.c bare_read.c device.c)
  target_link_libraries(ringd-bench-gpu PRIVATE bench_worker CUDA::cuda_driver CUDA::nvrtc)
  add_executable(ringd-bench-start bare_start.c)
  target_link_libraries(ringd-bench-start PRIVATE rd_proto CUDA::cuda_driver)
  add_dependencies(ringd-bench ringd-bench-gpu ringd-bench-start)
endif()

add_executable(ringd-bench-queries queries.c)
target_link_libraries(ringd-bench-queries PRIVATE rd_proto ringd_shared Threads::Threads)
