#include "src/runtime/remedies.h"

#include "src/base/wording.h"

enum { MOST_RANKS = 1024, USUAL_LORA_RANK = 16 };

/* The first four leave the recipe as it is, and stand in the order of what they cost in speed. */
enum { SINGLY = 1, SHARD = 2, RECOMPUTE = 4, OFFLOAD = 8, LORA = 16, NF4 = 32 };
static const char *const settings[] = {"train.micro_batch=1", "comm.shard=auto", "train.recompute=true",
                                       "run.offload=true",    "lora.rank=16",    "lora.base=nf4"};

static bool fits_with(mpd_footprint_request request, unsigned changes) {
    mpd_config config = *request.model.config;
    mpd_lora_config *lora = &config.model.lora;
    config.train.micro_batch = changes & SINGLY ? 1 : config.train.micro_batch;
    config.comm.shard = changes & SHARD ? MPD_SHARD_AUTO : config.comm.shard;
    config.train.recompute |= (changes & RECOMPUTE) != 0;
    config.run.offload |= (changes & OFFLOAD) != 0;
    lora->rank = changes & LORA ? USUAL_LORA_RANK : lora->rank;
    lora->base = changes & NF4 ? MPD_LORA_BASE_NF4 : lora->base;
    request.model.config = &config;
    mpd_model model = {0};
    mpd_footprint footprint;
    mpd_error unfit; /* as LoRA is for a model without linear layers */
    const bool fits = mpd_model_resolve(&config.model, &unfit) == MPD_OK &&
                      mpd_model_for(&request.model, &model, &unfit) == MPD_OK &&
                      mpd_footprint_smallest(&request, &model, &footprint, &unfit) == MPD_OK &&
                      mpd_footprint_is_comfortable(&request, &footprint);
    mpd_model_destroy(&model);
    return fits;
}

/* If the job fits with these changes, appends those that it cannot do without. `ranks` is 0 for as many. */
static bool suggest(mpd_footprint_request request, int ranks, unsigned changes, mpd_remedies *to) {
    request.ranks = ranks ? ranks : request.ranks;
    if (!fits_with(request, changes))
        return false;
    for (unsigned change = OFFLOAD; change > 0; change /= 2)
        if (changes & change && fits_with(request, changes & ~change))
            changes &= ~change;
    char *end = to->text + strlen(to->text);
    end = stpcpy(end, end == to->text ? "it would fit" : ", or");
    if (ranks)
        end += sprintf(end, " on %d %s like this one", ranks,
                       request.model.kind == MPD_DEVICE_CPU ? "hosts" : "GPUs");
    end = stpcpy(end, changes ? " with" : "");
    for (int i = 0; i < MPD_COUNT_OF(settings); i++)
        if (changes & 1U << i)
            end += sprintf(end, " %s", settings[i]);
    return true;
}

static const char *last_resort(const mpd_footprint_request *request, const mpd_footprint *footprint) {
    const int64_t without_activations = footprint->total - footprint->bytes[MPD_BYTES_ACTIVATIONS];
    if (without_activations - footprint->bytes[MPD_BYTES_BATCH] > request->room)
        return "use a smaller model";
    if (without_activations > request->room)
        return "lower train.batch";
    return request->model.config->model.context > 0 ? "lower model.context"
                                                    : "use smaller samples or a smaller model";
}

mpd_remedies mpd_remedies_for(const mpd_footprint_request *request, const mpd_footprint *footprint) {
    const mpd_config *config = request->model.config;
    const bool trains = request->model.trains;
    const unsigned usual = SINGLY | SHARD | (trains ? RECOMPUTE : 0);
    mpd_remedies found = {""};
    if (suggest(*request, 0, usual, &found))
        return found;
    if (trains)
        suggest(*request, 0, usual | OFFLOAD, &found);
    /* Adapters are for a trained model, and cannot be added to a run that is under way. */
    const unsigned lora = config->model.lora.rank > 0 ? 0 : LORA;
    const bool may_adapt = trains && (config->model.from || !lora) && !request->is_resumed;
    if (may_adapt && !(lora && suggest(*request, 0, usual | lora, &found)))
        suggest(*request, 0, usual | lora | NF4, &found);
    mpd_footprint_request most = *request;
    most.ranks = (int)mpd_min(MOST_RANKS, config->train.batch); /* any more would be idle */
    int ranks = fits_with(most, usual) ? 2 * request->ranks : INT32_MAX;
    while (ranks <= most.ranks && !suggest(*request, ranks, usual, &found))
        ranks *= 2;
    if (!*found.text)
        snprintf(found.text, sizeof found.text, "%s", last_resort(request, footprint));
    return found;
}

mpd_status mpd_footprint_check(const mpd_footprint_request *request, const mpd_footprint *footprint,
                               mpd_error *error) {
    if (footprint->total <= request->room)
        return MPD_OK;
    return MPD_FAIL(
        error, MPD_BAD_INPUT,
        "too little memory: a rank needs %s for %s (%s of it for activations, in micro-batches of "
        "%lld) and has %s; %s. `mpdist plan` shows the parts",
        mpd_phrase_bytes(footprint->total).text, mpd_phrase_of(footprint->parameters, "parameter").text,
        mpd_phrase_bytes(footprint->bytes[MPD_BYTES_ACTIVATIONS]).text,
        (long long)footprint->batching.micro_batch, mpd_phrase_bytes(request->room).text,
        mpd_remedies_for(request, footprint).text);
}
