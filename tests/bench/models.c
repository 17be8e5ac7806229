/* The models' sizes. python/models.py makes their arrays. */
#include "tests/bench/models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct bench_kernel bench_kernels[BENCH_KINDS] = {
    [BENCH_SEARCH] = {"search", "query"}, [BENCH_MLP] = {"mlp", "predict"},
    [BENCH_LSTM] = {"lstm", "step"},      [BENCH_SCALE] = {"scale", "apply"},
    [BENCH_ONNX] = {"onnx", "infer"},
};

const struct bench_model bench_models[BENCH_MODEL_COUNT] = {
    {"search_100k", BENCH_SEARCH, .params = {"dim=384", "capacity=100000"},
     .small_params = {"dim=384", "capacity=100"}},
    {"search_1m", BENCH_SEARCH, .params = {"dim=384", "capacity=1000000"},
     .small_params = {"dim=384", "capacity=1000"}},
    {"mlp", BENCH_MLP, .params = {"layers=256,1024,1024,16"}},
    {"mlp_small", BENCH_MLP, .params = {"layers=64,128,128,16"}},
    {"lstm_2x96", BENCH_LSTM, .params = {"layers=2", "input=96", "hidden=96", "durability=memory"}},
    {"lstm_3x160", BENCH_LSTM,
     .params = {"layers=3", "input=160", "hidden=160", "durability=memory"}},
    {"mlp_tiny", BENCH_MLP, .params = {"layers=30,64,64,1"}},
    {"mlp_large", BENCH_MLP, .params = {"layers=1024,4096,4096,1000"},
     .small_params = {"layers=64,256,256,100"}},
    {"minilm_16", BENCH_ONNX, .params = {"network=minilm", "tokens=16"}},
    {"minilm_128", BENCH_ONNX, .params = {"network=minilm", "tokens=128"}},
    {"bert_16", BENCH_ONNX, .params = {"network=bert", "tokens=16"},
     .small_params = {"network=minilm", "tokens=2"}},
    {"bert_128", BENCH_ONNX, .params = {"network=bert", "tokens=128"},
     .small_params = {"network=minilm", "tokens=4"}},
    {"ranker", BENCH_ONNX, .params = {"network=ranker"}},
    {"gru", BENCH_ONNX, .params = {"network=gru"}},
    {"resnet", BENCH_ONNX, .params = {"network=resnet"}},
    {"trees", BENCH_ONNX, .params = {"trees=1000", "depth=8"},
     .small_params = {"trees=20", "depth=4"}},
    {"onnx_mlp", BENCH_ONNX, .params = {"network=mlp"}},
};

const struct bench_model *bench_model_named(const char *name)
{
    for (size_t i = 0; i < BENCH_MODEL_COUNT; i++)
        if (!strcmp(bench_models[i].name, name))
            return &bench_models[i];
    fprintf(stderr, "ringd-bench: a trial names the model %s, which does not exist\n", name);
    abort();
}
