/* The models' sizes. python/models.py makes their arrays. */
#include "tests/bench/models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct bench_kernel bench_kernels[BENCH_KINDS] = {
    [BENCH_SEARCH] = {"search", "query"},
    [BENCH_MLP] = {"mlp", "predict"},
    [BENCH_LSTM] = {"lstm", "step"},
    [BENCH_SCALE] = {"scale", "apply"},
};

const struct bench_model bench_models[BENCH_MODEL_COUNT] = {
    {"search_100k", BENCH_SEARCH, .params = {"dim=384", "capacity=100000"},
     .small_params = {"dim=384", "capacity=100"}},
    {"search_1m", BENCH_SEARCH, .params = {"dim=384", "capacity=1000000"},
     .small_params = {"dim=384", "capacity=1000"}},
    {"mlp", BENCH_MLP, .params = {"layers=256,1024,1024,16"}},
    {"mlp_small", BENCH_MLP, .params = {"layers=64,128,128,16"}},
    {"lstm_2x96", BENCH_LSTM, .params = {"layers=2", "input=96", "hidden=96"}},
    {"lstm_3x160", BENCH_LSTM, .params = {"layers=3", "input=160", "hidden=160"}},
};

const struct bench_model *bench_model_named(const char *name)
{
    for (size_t i = 0; i < BENCH_MODEL_COUNT; i++)
        if (!strcmp(bench_models[i].name, name))
            return &bench_models[i];
    fprintf(stderr, "ringd-bench: a trial names the model %s, which does not exist\n", name);
    abort();
}
