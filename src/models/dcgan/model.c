/* A deep convolutional GAN. The discriminator halves an image until it is small, and the generator mirrors
 * it. */
#include "src/models/dcgan/dcgan.h"

enum { MOST_DOUBLINGS = 3 };
static const mpd_init init = {MPD_INIT_NORMAL, 0.02};

/* Level 0 is the image, and each further one has half the side. */
static int last_level(const mpd_model_config *model) {
    return ilogb((double)mpd_min(model->image_height, model->image_width) / MPD_DCGAN_SMALLEST_SIDE);
}

static mpd_image_sides size_at(const mpd_model_config *model, int level) {
    return (mpd_image_sides){model->image_height >> level, model->image_width >> level};
}

static mpd_convolution_spec step_to(const mpd_model_config *model, int level) {
    const int64_t channels =
        level == 0 ? model->channels : model->width << mpd_min(level - 1, MOST_DOUBLINGS);
    return (mpd_convolution_spec){channels, 4, 2, 1, .init = init};
}

static mpd_value *generate(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_dcgan_config *own = mpd_model_own(model);
    const int last = last_level(model);
    const mpd_image_sides size = size_at(model, last);
    const mpd_linear_spec project = {.width = size.height * size.width * step_to(model, last).channels,
                                     .init = init};
    mpd_graph_scope(graph, "generator.");
    mpd_value *x = mpd_op_linear(graph, "project", mpd_op_noise(graph, own->latent), project);
    x = mpd_op_reshape_to_image(graph, x, size);
    for (int level = last - 1; level >= 0; level--) {
        mpd_graph_scope(graph, "generator.%d.", last - 1 - level);
        x = mpd_op_batch_norm(graph, "norm", x, (mpd_batch_norm_spec){model->norm_eps, true});
        x = mpd_op_activate(graph, x, MPD_RELU);
        x = mpd_op_transposed_convolution(graph, "conv", x, step_to(model, level), size_at(model, level));
    }
    return mpd_op_activate(graph, x, MPD_TANH);
}

/* Its norms keep no running statistics: real and made images differ, and it never judges them together. */
static mpd_value *discriminate(mpd_graph *graph, const mpd_model_config *model, mpd_value *x) {
    mpd_graph_unit(graph);
    for (int level = 1; level <= last_level(model); level++) {
        mpd_graph_scope(graph, "discriminator.%d.", level - 1);
        x = mpd_op_convolution(graph, "conv", x, step_to(model, level));
        if (level > 1)
            x = mpd_op_batch_norm(graph, "norm", x, (mpd_batch_norm_spec){model->norm_eps, false});
        x = mpd_op_activate(graph, x, MPD_LEAKY_RELU);
    }
    mpd_graph_scope(graph, "discriminator.");
    return mpd_op_linear(graph, "head", mpd_op_reshape(graph, x, 1),
                         (mpd_linear_spec){.width = 1, .init = init});
}

void mpd_build_discriminator(mpd_graph *graph, const mpd_model_config *model) {
    mpd_graph_borrow(graph, true);
    mpd_value *made = generate(graph, model);
    mpd_graph_borrow(graph, false);
    mpd_value *falses = discriminate(graph, model, made);
    mpd_graph_share(graph, true);
    mpd_value *real = mpd_op_images(graph, MPD_PIXELS, size_at(model, 0), model->channels);
    mpd_value *trues = discriminate(graph, model, real);
    mpd_op_logistic(graph, falses, false, (mpd_loss_spec){.weight = 1});
    mpd_op_logistic(graph, trues, true, (mpd_loss_spec){.weight = 1});
}

void mpd_build_generator(mpd_graph *graph, const mpd_model_config *model) {
    mpd_value *made = generate(graph, model);
    mpd_graph_borrow(graph, true);
    mpd_op_logistic(graph, discriminate(graph, model, made), true, (mpd_loss_spec){.weight = 1});
}

void mpd_build_sampler(mpd_graph *graph, const mpd_model_config *model) {
    mpd_op_output(graph, generate(graph, model));
}
