#include "src/optim/optimizer.h"

#include <math.h>

static int adamw_state_count(const mpd_optimizer_options *options) {
    (void)options;
    return 2;
}

static void adamw_step(mpd_device *device, const mpd_optimizer_step *step) {
    mpd_update_args args = step->args;
    args.moment1 = step->states[0];
    args.moment2 = step->states[1];
    args.beta1 = (float)step->options->betas[0];
    args.beta2 = (float)step->options->betas[1];
    args.epsilon = (float)step->options->eps;
    /* From the betas as the kernel has them, so that the bias corrections match the moments. */
    args.correction1 = (float)(1 - pow(args.beta1, (double)step->updates));
    args.correction2 = (float)(1 - pow(args.beta2, (double)step->updates));
    device->kernels->update(device, &args);
}

static int sgd_state_count(const mpd_optimizer_options *options) {
    return options->momentum > 0 ? 1 : 0;
}

static void sgd_step(mpd_device *device, const mpd_optimizer_step *step) {
    mpd_update_args args = step->args;
    args.moment1 = step->states[0];
    args.beta1 = (float)step->options->momentum;
    device->kernels->update(device, &args);
}

const mpd_optimizer *mpd_optimizer_of(mpd_optimizer_type type) {
    static const mpd_optimizer optimizers[] = {
        [MPD_OPTIMIZER_ADAMW] = {"adamw", {"adamw.moment1", "adamw.moment2"}, adamw_state_count, adamw_step},
        [MPD_OPTIMIZER_SGD] = {"sgd", {"sgd.momentum"}, sgd_state_count, sgd_step},
    };
    return &optimizers[type];
}
