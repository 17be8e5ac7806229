/* What the tests of manifests share: each loads k.yaml, from a folder of its own. */
#ifndef RD_UNIT_MANIFEST_SUPPORT_H
#define RD_UNIT_MANIFEST_SUPPORT_H

#include "daemon/compiler/manifest/manifest.h"
#include "tests/unit/support.h"

#define MANIFEST_SUITE(name) \
    TestSuite(name, .init = enter_manifest_folder, .fini = leave_manifest_folder)

#define FOLDER "my \"caf\xc3\xa9\""

/* Four lines. What follows continues the message if it is indented, and the top level if not. */
#define HEAD "id: k\nsource: k.cu\nmessages:\n  - name: m\n"

extern struct rd_manifest_options load_options; /* for 132 multiprocessors, at first */
extern struct rd_manifest *loaded;
extern struct rd_error load_error;

void enter_manifest_folder(void);
void leave_manifest_folder(void);

void save_file(const char *name, const char *text);

/* Saves `text` as k.yaml, and asserts that it loads. */
void load_manifest(const char *text);

/* Compares a part of the loaded kernel's description, named by a JSON pointer. */
void expect_described(const char *pointer, const char *json);

void expect_bad_manifest(const char *text, const char *place, const char *cause);

#endif
