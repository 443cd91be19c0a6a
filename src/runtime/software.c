#include "src/runtime/software.h"

#include "comm/comm.h"

#include <stdio.h>

static bool set_text(json_t *object, const char *name, const char *text) {
    return json_object_set_new(object, name, json_string(text)) == 0;
}

static bool add_gpu(json_t *software, mpd_device *device) {
    mpd_device_report report = {0};
    device->backend->report(device, &report);
    const mpd_self_check_counts *counts = &report.self_check;
    json_t *self_check = json_pack(
        "{s:b, s:I, s:I, s:I, s:I}", "on", counts->is_on, "passed_shapes", (json_int_t)counts->passed_shapes,
        "unchecked_shapes", (json_int_t)counts->unchecked_shapes, "wrong_kernels",
        (json_int_t)counts->wrong_kernels, "plain_products", (json_int_t)counts->plain_products);
    bool ok = json_object_set_new(software, "self_check", self_check) == 0;
    for (int i = 0; i < report.path_count; i++)
        ok = ok && set_text(json_object_get(software, "paths"), report.paths[i].name, report.paths[i].text);
    for (int i = 0; i < report.library_count; i++)
        ok = ok && set_text(json_object_get(software, "libraries"), report.libraries[i].name,
                            report.libraries[i].text);
    return ok;
}

/* A CPU's name ends with its instruction set. */
static bool add_cpu(json_t *software, const mpd_device *device) {
    const char *comma = strrchr(device->name, ',');
    return set_text(json_object_get(software, "paths"), "instruction_set", comma ? comma + 2 : device->name);
}

json_t *mpd_software_json(mpd_device *device, bool with_nccl) {
    json_t *software = json_pack("{s:s, s:{}, s:{}}", "device", device->name, "paths", "libraries");
    json_t *libraries = json_object_get(software, "libraries");
    char version[MPD_VERSION_BYTES];
    bool ok = software && (device->backend->report ? add_gpu(software, device) : add_cpu(software, device));
    if (ok && with_nccl && mpd_comm_nccl_version(version))
        ok = set_text(libraries, "NCCL", version);
    mpd_comm_mpi_version(version);
    if (ok && set_text(libraries, "MPI", version))
        return software;
    json_decref(software);
    return NULL;
}

static void describe_entries(json_t *entries, const char *label, int label_width,
                             const mpd_notices *notices) {
    char line[512] = "";
    const char *name;
    const json_t *value;
    json_object_foreach(entries, name, value) {
        const char *text = json_string_value(value);
        const size_t used = strlen(line);
        const bool names_itself = strstr(text, name) || strcmp(name, "instruction_set") == 0;
        snprintf(line + used, sizeof line - used, "%s%s%s%s", used ? ", " : "", names_itself ? "" : name,
                 names_itself ? "" : " ", text);
    }
    if (line[0])
        mpd_notice(notices, "%-*s%s", label_width, label, line);
}

void mpd_software_describe(json_t *software, int label_width, const mpd_notices *notices) {
    describe_entries(json_object_get(software, "paths"), "paths", label_width, notices);
    describe_entries(json_object_get(software, "libraries"), "libraries", label_width, notices);
}
