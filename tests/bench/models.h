/* The indexes and networks that the built-in kernels are measured with. */
#ifndef BENCH_MODELS_H
#define BENCH_MODELS_H

#define BENCH_MODEL_COUNT 17
#define BENCH_MODEL_PARAMS 4

/* The largest index, for the baseline that only reads it. */
#define BENCH_MATRIX_BYTES (1000000ull * 384 * 2)

enum bench_kind {
    BENCH_SEARCH,
    BENCH_MLP,
    BENCH_LSTM,
    BENCH_SCALE, /* a user's kernel: kernels/scale.cu */
    BENCH_ONNX,  /* one of python/networks.py, which is only ever loaded alone */
    BENCH_KINDS,
};

struct bench_kernel {
    const char *name;
    const char *message; /* the one that is timed */
};

struct bench_model {
    const char *name; /* also its kernel's id, and its folder in the runtime directory */
    enum bench_kind kind;
    const char *params[BENCH_MODEL_PARAMS + 1];       /* as for `ringctl load --set` */
    const char *small_params[BENCH_MODEL_PARAMS + 1]; /* instead, if any, on the CPU engine */
};

extern const struct bench_kernel bench_kernels[BENCH_KINDS];
extern const struct bench_model bench_models[BENCH_MODEL_COUNT];

/* The ids of the thousand kernels, by their index, and a pattern that matches only those. */
#define BENCH_MANY_ID "k%u"
#define BENCH_MANY_PATTERN "k[0-9]*"

/* Of each five of them, one is an index, one an MLP, and three are users' kernels. */
static inline enum bench_kind bench_many_kind(unsigned index)
{
    return index % 5 == 0 ? BENCH_SEARCH : index % 5 == 1 ? BENCH_MLP : BENCH_SCALE;
}

/* The model of a name that the plan gives. */
const struct bench_model *bench_model_named(const char *name);

#endif
