/* From a model's name to a kernel's message. Any thread. */
#include "daemon/broker/net/api/model.h"

#include <string.h>

#include "proto/base/text.h"

const char *rd_api_model_name(const struct rd_version *kernel)
{
    const char *name = kernel->description.triton.name;
    char id[RD_KERNEL_NAME_MAX + 1] = "";

    if (name && strlen(name) <= RD_MODEL_NAME_MAX)
        rd_id_from_name(id, name, strlen(name));
    return strcmp(id, kernel->plan.id) == 0 ? name : kernel->plan.id;
}

/* Gives the id of the kernel that is listed under a name that is no id, if there is one. */
static bool find_listed(struct rd_registry *registry, const char *name, char *id)
{
    struct rd_error absent;
    struct rd_version *kernel;
    bool found;

    if (rd_name_is_valid(name, strlen(name), RD_KERNEL_NAME_MAX))
        return false;
    rd_id_from_name(id, name, strlen(name));
    if (!(kernel = rd_registry_ref(registry, id, &absent)))
        return false;
    found = strcmp(rd_api_model_name(kernel), name) == 0;
    rd_version_unref(kernel);
    return found;
}

int rd_api_model_find(struct rd_api_model *model, const struct rd_admin *admin,
                      const struct rd_identity *who, const char *name, const char *version,
                      struct rd_error *err)
{
    char id[RD_MODEL_NAME_MAX + 1], shown[32], *message = NULL;
    int index;

    if (find_listed(admin->registry, name, id)) {
        memcpy(model->name, name, strlen(name) + 1);
    } else {
        rd_printable(model->name, sizeof model->name, name, strlen(name));
        message = memcpy(id, model->name, sizeof id);
        strsep(&message, ".");
    }
    if (rd_acl_check(admin->acl, who, RD_MAY_CALL, id, err) ||
        !(model->kernel = rd_registry_ref(admin->registry, id, err)))
        return err->status;
    index = rd_schema_select(model->kernel->description.schema, message ? message : "", 0, err);
    if (index < 0)
        return rd_error_prefix(err, "%s: ", id);
    model->message = (unsigned)index;
    model->version = model->kernel->description.triton.version;
    if (!model->version)
        model->version = "1";
    if (*version && strcmp(version, model->version) != 0)
        return rd_fail(err, RINGD_E_UNKNOWN_KERNEL, "%s serves version %s, and not '%s'",
                       model->name, model->version,
                       rd_printable(shown, sizeof shown, version, strlen(version)));
    return 0;
}

void rd_api_model_release(struct rd_api_model *model)
{
    if (model->kernel)
        rd_version_unref(model->kernel);
    model->kernel = NULL;
}
