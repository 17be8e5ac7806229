/* Loads manifests for their tests. */
#include "tests/unit/manifest_support.h"

#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/json.h"

struct rd_manifest_options load_options = {.device = {132, 2048, 65536, 233472, 81090}};
struct rd_manifest *loaded;
struct rd_error load_error;

static json_object *description;

static void forget(void)
{
    rd_manifest_free(loaded);
    json_object_put(description);
}

void enter_manifest_folder(void)
{
    cr_assert(chdir(scratch_dir()) == 0 && mkdir(FOLDER, 0700) == 0 && chdir(FOLDER) == 0);
}

void leave_manifest_folder(void)
{
    forget();
    remove_scratch_dir();
}

void save_file(const char *name, const char *text)
{
    FILE *file = fopen(name, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bool try_load(const char *text)
{
    forget();
    save_file("k.yaml", text);
    loaded = rd_manifest_load("k.yaml", &load_options, &load_error);
    description = loaded ? rd_description_to_json(&loaded->kernel) : NULL;
    return loaded;
}

void load_manifest(const char *text)
{
    cr_assert(try_load(text), "%s", load_error.text);
}

void expect_described(const char *pointer, const char *json)
{
    json_object *value;
    cr_assert_eq(json_pointer_get(description, pointer, &value), 0, "no %s", pointer);
    cr_expect_str_eq(rd_json_text(value, false), json, "%s is %s, not %s", pointer,
                     rd_json_text(value, false), json);
}

void expect_bad_manifest(const char *text, const char *place, const char *cause)
{
    cr_assert_not(try_load(text), "accepted:\n%s", text);
    cr_expect_eq(load_error.status, RINGD_E_BAD_MANIFEST);
    cr_expect(strstr(load_error.text, place) && strstr(load_error.text, cause),
              "wanted \"%s\" and \"%s\", got \"%s\"", place, cause, load_error.text);
}
