#include "src/optim/groups.h"

#include "src/base/tensor.h"

int mpd_group_of(const mpd_optimizer_options *options, const char *name) {
    for (int i = 0; i < options->groups.count; i++)
        if (mpd_tensor_matches(options->groups.items[i].match, name))
            return i;
    return -1;
}

mpd_group_settings mpd_group_resolve(const mpd_optimizer_options *options, int group) {
    static const mpd_parameter_group none = {"", MPD_AS_OPTIMIZER, MPD_AS_OPTIMIZER, MPD_AS_OPTIMIZER};
    const mpd_parameter_group *own = group < 0 ? &none : &options->groups.items[group];
    const mpd_optimizer *optimizer =
        mpd_optimizer_of(own->type == MPD_AS_OPTIMIZER ? options->type : (mpd_optimizer_type)own->type);
    return (mpd_group_settings){
        .optimizer = optimizer,
        .state_count = optimizer->state_count(options),
        .lr_factor = own->lr == MPD_AS_OPTIMIZER ? 1 : own->lr / options->lr,
        .weight_decay = own->weight_decay == MPD_AS_OPTIMIZER ? options->weight_decay : own->weight_decay,
    };
}
