/*
 * The built-in kernels on GPUs that the tests never meet. Each is compiled for every architecture
 * with the oldest and the newest NVRTC, disassembled, and admitted against cards' published
 * figures.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/device/admission.h"
#include "tests/compiler/harness.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define KIB 1024
#define MAX_PROCESSORS 256

COMPILER_SUITE(cards);

/* The limits of one multiprocessor, from the CUDA programming guide's table. */
static const struct architecture {
    uint32_t capability, blocks, threads, shared_bytes;
    uint32_t reserved_bytes; /* of shared memory, for each block */
    struct {
        const char *name;
        uint32_t processors;
    } cards[4];
} architectures[] = {
    {75, 16, 1024, 64 * KIB, 0, {{"T4", 40}, {"RTX 2060", 30}, {"RTX 2080 Ti", 68}}},
    {80, 32, 2048, 164 * KIB, KIB, {{"A100", 108}, {"A30", 56}}},
    {86, 16, 1536, 100 * KIB, KIB, {{"RTX 3090", 82}, {"RTX 3060", 28}, {"A10", 72}}},
    {89, 24, 1536, 100 * KIB, KIB, {{"RTX 4090", 128}, {"L4", 58}, {"L40S", 142}}},
    {90, 32, 2048, 228 * KIB, KIB, {{"H100", 132}, {"H100 PCIe", 114}}},
    {100, 32, 2048, 228 * KIB, KIB, {{"B200", 148}}},
    {120, 24, 1536, 100 * KIB, KIB, {{"RTX 5090", 170}, {"RTX 5060", 30}}},
};

/* The first three are loaded by default, and each of the others must fit beside them. */
#define DEFAULTS 3
static const char *const built_ins[] = {
    "echo",
    "vector_add",
    "counter",
    "search --set dim=384",
    "mlp --set layers=256,1024,1024,16",
    "embed --set layers=256,1024,16",
    "lstm --set input=96 --set hidden=96 --set layers=2",
};

/* `name` is a folder of $RINGD_TEST_TOOLKITS. */
static void use_toolkit(const char *name)
{
    const char *toolkits = getenv("RINGD_TEST_TOOLKITS");
    char path[PATH_MAX];

    if (!toolkits)
        cr_skip_test("RINGD_TEST_TOOLKITS is not set");
    snprintf(path, sizeof path, "%s/%s", toolkits, name);
    setenv("RINGD_CUDA_DIR", path, 1);
    use_lasting_cache();
}

static json_object *run_for_card(const char *kernel, const char *action,
                                 const struct architecture *arch, uint32_t processors)
{
    char arguments[256];

    snprintf(arguments, sizeof arguments, "%s %s --capability %u --device %u,%u,65536,%u", kernel,
             action, arch->capability, processors, arch->threads, arch->shared_bytes);

    json_object *result = finish_compiler(start_compiler(arguments));

    cr_assert_str_empty(text_of(result, "error"), "%s: %s", arguments, text_of(result, "message"));
    cr_expect_str_empty(text_of(result, "warnings"), "%s: %s", arguments,
                        text_of(result, "warnings"));
    return result;
}

/* Leaves the listing in k.sass. nvdisasm reports an illegal instruction as an error. */
static void disassemble(json_object *result)
{
    setenv("IMAGE", text_of(result, "image"), 1);
    shell("\"$RINGD_TEST_TOOLKITS/newest/bin/nvdisasm\" --print-code --no-dataflow \"$IMAGE\" "
          ">k.sass 2>log || { cat log >&2; exit 1; }; ! grep -i 'error\\|illegal' log");
}

static uint32_t product(json_object *kernel, const char *key)
{
    json_object *sizes = json_object_object_get(kernel, key);
    uint32_t all = 1;

    for (size_t i = 0; i < json_object_array_length(sizes); i++)
        all *= (uint32_t)json_object_get_int(json_object_array_get_idx(sizes, i));
    return all;
}

static uint32_t blocks_in(const uint32_t room[RD_RESOURCES], const struct rd_footprint *kernel)
{
    uint32_t blocks = UINT32_MAX;

    for (int r = 0; r < RD_RESOURCES; r++)
        if (room[r] / kernel->each[r] < blocks)
            blocks = room[r] / kernel->each[r];
    return blocks;
}

/* What the engine would measure of the `compiled` code, on a card for which it is `described`. */
static struct rd_footprint footprint_of(json_object *compiled, json_object *described,
                                        const struct architecture *arch,
                                        const struct rd_capacity *card)
{
    json_object *kernel = json_object_object_get(described, "kernel");
    struct rd_footprint footprint = {.blocks = product(kernel, "grid")};

    rd_size_block(&footprint, product(kernel, "block"),
                  (uint32_t)rd_json_u64(compiled, "registers", 0),
                  (uint32_t)(rd_json_u64(compiled, "shared_bytes", 0) +
                             rd_json_u64(kernel, "shared_memory_bytes", 0) + arch->reserved_bytes));
    footprint.per_processor = blocks_in(card->each, &footprint);
    return footprint;
}

static int by_block_size(const void *a, const void *b)
{
    return (int)((const struct rd_footprint *)a)->per_processor -
           (int)((const struct rd_footprint *)b)->per_processor;
}

/*
 * The totals can admit what finds no place. So this launches as the engine does, largest blocks
 * first, and places each block as a GPU does, where there is the most room.
 */
static bool all_find_a_place(const struct rd_capacity *card, struct rd_footprint *kernels,
                             size_t count)
{
    uint32_t room[MAX_PROCESSORS][RD_RESOURCES] = {0};

    for (uint32_t p = 0; p < card->processors; p++)
        memcpy(room[p], card->each, sizeof card->each);
    qsort(kernels, count, sizeof *kernels, by_block_size);
    for (const struct rd_footprint *kernel = kernels; kernel < kernels + count; kernel++) {
        for (uint32_t block = 0; block < kernel->blocks; block++) {
            uint32_t *best = room[0];

            for (uint32_t p = 1; p < card->processors; p++)
                if (blocks_in(room[p], kernel) > blocks_in(best, kernel))
                    best = room[p];
            if (!blocks_in(best, kernel))
                return false;
            for (int r = 0; r < RD_RESOURCES; r++)
                best[r] -= kernel->each[r];
        }
    }
    return true;
}

static void expect_admitted(json_object *const compiled[], const struct architecture *arch,
                            const char *name, uint32_t processors)
{
    const struct rd_capacity card = {
        processors, {arch->blocks, arch->threads, 65536, arch->shared_bytes}, DEFAULTS + 1};
    struct rd_usage defaults = {0};
    struct rd_footprint all[COUNT(built_ins)];

    for (size_t i = 0; i < COUNT(built_ins); i++)
        all[i] = footprint_of(
            compiled[i], run_for_card(built_ins[i], "--describe", arch, processors), arch, &card);
    for (size_t i = 0; i < DEFAULTS; i++)
        rd_add_usage(&defaults, &all[i]);
    for (size_t i = DEFAULTS; i < COUNT(built_ins); i++) {
        struct rd_footprint together[DEFAULTS + 1] = {all[0], all[1], all[2], all[i]};
        enum rd_resource scarce;

        cr_expect_geq(rd_room_for(&card, &all[i], &defaults, &scarce), all[i].blocks,
                      "%s: %s runs out of %s", name, built_ins[i], rd_resource_name(scarce));
        cr_expect(all_find_a_place(&card, together, COUNT(together)),
                  "%s: %s and the default kernels do not all find a place", name, built_ins[i]);
    }
}

static void check_built_ins(const struct architecture *arch)
{
    json_object *compiled[COUNT(built_ins)];

    for (size_t i = 0; i < COUNT(built_ins); i++) {
        compiled[i] = run_for_card(built_ins[i], "--target cuda", arch, arch->cards[0].processors);
        disassemble(compiled[i]);
    }
    for (size_t i = 0; arch->cards[i].name; i++)
        expect_admitted(compiled, arch, arch->cards[i].name, arch->cards[i].processors);
}

/* Each function uses some of a cell's words, which is what tempts the assembler to split it. */
#define CELL_PROBES                                                                  \
    "#define LOAD(name, words) extern \"C\" __global__ void name(rd_cell *cell) "    \
    "{ rd_cell c = rd::read_cell(cell); cell[1].stamp = words; }\n"                  \
    "LOAD(probe_ends, c.word[0] + c.stamp) LOAD(probe_mid, c.word[1] + c.word[2])\n" \
    "LOAD(probe_three, c.word[0] + c.word[2] + c.stamp)\n"                           \
    "extern \"C\" __global__ void probe_store(rd_cell *cell, uint32_t x) "           \
    "{ rd::write_cell(cell, {{x, 0, x}, 1}); }\n"

static void check_cell_accesses(const struct architecture *arch)
{
    save_kernel(MANIFEST, HANDLER("") CELL_PROBES);
    disassemble(run_for_card("k.yaml", "--target cuda", arch, 16));
    shell("awk '/^\\.text\\./ { probe = /probe_/; probes += probe } "
          "probe && /STRONG\\.SYS/ { accesses++; whole += /\\.128\\./ } "
          "END { exit !(probes == 4 && accesses == 4 && whole == 4) }' k.sass");
}

static const struct architecture *target(const char *toolkit, uint32_t capability)
{
    const struct architecture *arch = architectures;

    use_toolkit(toolkit);
    while (arch->capability != capability)
        arch++;
    return arch;
}

Test(cards, the_oldest_nvrtc_has_infinity_and_nan_as_constants)
{
    save_kernel(MANIFEST,
                "static_assert(INFINITY > 3e38f);\nconstexpr float missing = NAN;\n" HANDLER(
                    "out->y = missing;"));
    run_for_card("k.yaml", "--target cuda", target("oldest", 75), 16);
}

#define TARGET(toolkit, sm)                                                              \
    Test(cards, the_built_ins_are_legal_and_fit_on_sm_##sm##_with_the_##toolkit##_nvrtc) \
    {                                                                                    \
        check_built_ins(target(#toolkit, sm));                                           \
    }                                                                                    \
    Test(cards, a_cell_moves_in_one_access_on_sm_##sm##_with_the_##toolkit##_nvrtc)      \
    {                                                                                    \
        check_cell_accesses(target(#toolkit, sm));                                       \
    }

TARGET(oldest, 75)
TARGET(oldest, 80)
TARGET(oldest, 86)
TARGET(oldest, 89)
TARGET(oldest, 90)
TARGET(newest, 75)
TARGET(newest, 80)
TARGET(newest, 86)
TARGET(newest, 89)
TARGET(newest, 90)
TARGET(newest, 100)
TARGET(newest, 120)
