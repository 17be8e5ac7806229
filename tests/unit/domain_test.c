/* The defaults that `domain` gives, and the manifest's own keys over them. */
#include "tests/unit/manifest_support.h"

MANIFEST_SUITE(domain);

Test(domain, graph_analytics_gives_long_passes_on_the_whole_gpu)
{
    load_manifest(HEAD "domain: graph_analytics\n");
    expect_described("/domain", "\"graph_analytics\"");
    expect_described("/messages/0/scope", "\"grid\"");
    expect_described("/grid", "[132,1,1]");
    expect_described("/max_run_ms", "10000");
    expect_described("/max_input_bytes", "1048832");
    expect_described("/max_output_bytes", "1048832");
}

Test(domain, spatial_simulation_gives_room_for_tiles_and_frames)
{
    load_manifest(HEAD "domain: spatial_simulation\n");
    expect_described("/messages/0/scope", "\"grid\"");
    expect_described("/shared_memory_bytes", "16384");
    expect_described("/max_run_ms", "10000");
    expect_described("/max_output_bytes", "4194560");
}

Test(domain, actor_model_gives_each_key_a_thread_and_deep_queues)
{
    load_manifest(HEAD "domain: actor_model\nstate: {mine: {type: u8, per_key: 4}}\n");
    expect_described("/messages/0/scope", "\"thread\"");
    expect_described("/messages/0/access", "\"keyed\"");
    expect_described("/queue_capacity", "4096");
}

Test(domain, the_manifests_own_keys_win_wherever_they_stand)
{
    load_manifest(HEAD "    access: read\nscope: warp\ndomain: actor_model\nqueue_capacity: 8\n");
    expect_described("/messages/0/access", "\"read\"");
    expect_described("/messages/0/scope", "\"warp\"");
    expect_described("/queue_capacity", "8");

    load_manifest(HEAD "shared_memory_bytes: 0\nmax_run_ms: 5\ndomain: spatial_simulation\n"
                       "max_input_bytes: 300\nmax_output_bytes: 400\n");
    expect_described("/shared_memory_bytes", "0");
    expect_described("/max_run_ms", "5");
    expect_described("/max_input_bytes", "300");
    expect_described("/max_output_bytes", "400");
}

Test(domain, threads_mean_grid_scope_in_any_domain)
{
    load_manifest(HEAD "domain: actor_model\nthreads: 1000\n");
    expect_described("/messages/0/scope", "\"grid\"");
}

Test(domain, a_manifest_inherits_its_bases_domain_unless_it_removes_it)
{
    save_file("base.yaml", HEAD "domain: actor_model\n");
    load_manifest("extends: base.yaml\n");
    expect_described("/queue_capacity", "4096");
    load_manifest("extends: base.yaml\ndomain: null\n");
    expect_described("/queue_capacity", "1024");
}

Test(domain, an_unknown_domain_is_refused_with_its_line)
{
    expect_bad_manifest(HEAD "domain: actor_modle\n", "k.yaml:5:", "actor_model");
}
