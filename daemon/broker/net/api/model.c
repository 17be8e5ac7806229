/* From a model's name to a kernel's message. Any thread. */
#include "daemon/broker/net/api/model.h"

#include <string.h>

#include "proto/base/text.h"

int rd_model_find(struct rd_model *model, const struct rd_admin *admin,
                  const struct rd_identity *who, const char *name, const char *version,
                  struct rd_error *err)
{
    char id[RD_MODEL_NAME_MAX + 1], shown[32], *message;
    int index;

    rd_printable(model->name, sizeof model->name, name, strlen(name));
    message = memcpy(id, model->name, sizeof id);
    strsep(&message, ".");
    if (rd_acl_check(admin->acl, who, RD_MAY_CALL, id, err) ||
        !(model->kernel = rd_registry_ref(admin->registry, id, err)))
        return err->status;
    index = rd_schema_select(model->kernel->description.schema, message ? message : "", 0, err);
    if (index < 0)
        return rd_error_prefix(err, "%s: ", id);
    model->message = (unsigned)index;
    model->version = "1";
    if (*version && strcmp(version, model->version) != 0)
        return rd_fail(err, RINGD_E_UNKNOWN_KERNEL, "%s serves version %s, and not '%s'",
                       model->name, model->version,
                       rd_printable(shown, sizeof shown, version, strlen(version)));
    return 0;
}

void rd_model_release(struct rd_model *model)
{
    if (model->kernel)
        rd_version_unref(model->kernel);
    model->kernel = NULL;
}
