#include "src/models/lora.h"

static const char all_layers[] = "all";

mpd_lora_config mpd_lora_none(void) {
    mpd_lora_config none = {.targets.count = 1};
    memcpy(none.targets.items[0], all_layers, sizeof all_layers);
    return none;
}

/* As in PEFT, a target is the end of a layer's name, from a dot on. It may be a pattern of train.freeze too.
 */
static bool names_layer(const char *target, const char *layer) {
    if (strcmp(target, all_layers) == 0 || strcmp(target, "all-linear") == 0)
        return true;
    while (!mpd_tensor_matches(target, layer)) {
        layer = strchr(layer, '.');
        if (!layer)
            return false;
        layer++;
    }
    return true;
}

static bool is_target(const void *context, const char *layer) {
    const mpd_pattern_list *targets = context;
    for (int i = 0; i < targets->count; i++)
        if (names_layer(targets->items[i], layer))
            return true;
    return false;
}

static bool has_own_targets(const mpd_lora_config *lora) {
    return lora->targets.count != 1 || strcmp(lora->targets.items[0], all_layers) != 0;
}

mpd_status mpd_lora_resolve(mpd_model_config *model, mpd_error *error) {
    mpd_lora_config *lora = &model->lora;
    const char *set = lora->alpha > 0                                ? "alpha"
                      : lora->dropout > 0                            ? "dropout"
                      : lora->base != MPD_LORA_BASE_AUTO             ? "base"
                      : lora->targets.count && has_own_targets(lora) ? "targets"
                                                                     : NULL;
    if (lora->rank == 0)
        return set ? MPD_FAIL(error, MPD_BAD_INPUT, "lora.%s needs lora.rank, which turns LoRA on", set)
                   : MPD_OK;
    if (mpd_family_of(model)->objectives[1].build)
        return MPD_FAIL(error, MPD_BAD_INPUT, "LoRA does not apply to model.type %s; remove lora.rank",
                        mpd_family_of(model)->name);
    if (lora->targets.count == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "lora.targets is empty; name some layers, or set it to all");
    lora->alpha = lora->alpha > 0 ? lora->alpha : 2 * (double)lora->rank;
    return MPD_OK;
}

static mpd_status check_target(const char *target, const mpd_graph *graph, mpd_error *error) {
    enum { EXAMPLES = 7 };
    char examples[EXAMPLES * (MPD_NAME_BYTES + 2)] = "";
    for (int op = 0, seen = 0; op < mpd_graph_op_count(graph); op++) {
        mpd_linear_layer layer;
        if (!mpd_graph_linear_layer(graph, op, &layer))
            continue;
        if (layer.is_adapted && names_layer(target, layer.name))
            return MPD_OK;
        const size_t used = strlen(examples);
        if (seen++ < EXAMPLES)
            snprintf(examples + used, sizeof examples - used, "%s%s", used ? ", " : "", layer.name);
    }
    if (!*examples)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "LoRA adapts linear layers, and this model has none but its head; remove lora.rank, "
                        "and use train.freeze to train only a part");
    if (strpbrk(target, ", "))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "lora.targets: \"%s\" is one name; write a list as [q_proj, v_proj]", target);
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "lora.targets: \"%s\" matches no linear layer below the head; the first ones are %s",
                    target, examples);
}

mpd_status mpd_lora_finish(const mpd_model_config *model, mpd_graph *graph, mpd_error *error) {
    const mpd_lora_config *lora = &model->lora;
    if (lora->rank == 0)
        return mpd_graph_finish(graph, error);
    mpd_graph_adapt(graph, &(mpd_lora_spec){lora->rank, mpd_lora_scale(lora), lora->dropout,
                                            lora->base == MPD_LORA_BASE_NF4, mpd_family_of(model)->head,
                                            is_target, &lora->targets});
    MPD_TRY(mpd_graph_finish(graph, error));
    for (int i = 0; i < lora->targets.count; i++)
        MPD_TRY(check_target(lora->targets.items[i], graph, error));
    return MPD_OK;
}

static bool has_all_of(const mpd_pattern_list *list, const mpd_pattern_list *other) {
    int found = 0;
    for (int i = 0; i < other->count; i++)
        for (int j = 0; j < list->count && found == i; j++)
            found += strcmp(list->items[j], other->items[i]) == 0;
    return found == other->count;
}

bool mpd_lora_inherit(mpd_config *config, const mpd_lora_config *saved, mpd_error *conflicts) {
    mpd_lora_config *own = &config->model.lora;
    if (saved->rank == 0) {
        *own = conflicts || own->rank == 0 ? *own : *saved;
        return true;
    }
    mpd_config chosen = *config;
    mpd_lora_config *wanted = &chosen.model.lora;
    wanted->rank = own->rank ? own->rank : saved->rank;
    wanted->alpha = own->alpha > 0 ? own->alpha : saved->alpha;
    if (!has_own_targets(own) ||
        (has_all_of(&own->targets, &saved->targets) && has_all_of(&saved->targets, &own->targets)))
        wanted->targets = saved->targets;
    *own = (mpd_lora_config){saved->rank, saved->alpha, own->dropout, saved->targets,
                             mpd_config_is_given(config, "lora.base") ? own->base : saved->base};
    return !conflicts || !mpd_config_differences(config, &chosen, MPD_CHANGE_MODEL, conflicts);
}
