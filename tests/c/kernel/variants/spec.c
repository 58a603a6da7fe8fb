#include "spec.h"

#include <math.h>

typedef struct {
    int fraction_bits, bias;
} format;

static format format_of(muster_type type)
{
    return type == MUSTER_BF16 ? (format){7, 127} : (format){10, 15};
}

/* The exponent that a value of this size is written with. Subnormals share the lowest. */
static int exponent_of(double value, format f)
{
    return fabs(value) < ldexp(1, 1 - f.bias) ? 1 - f.bias : ilogb(value);
}

double spec_round(double value, muster_type type)
{
    if (type == MUSTER_FP32 || !isfinite(value))
        return (float)value;
    format f = format_of(type);
    double unit = ldexp(1, exponent_of(value, f) - f.fraction_bits);
    double rounded = nearbyint(value / unit) * unit;
    return fabs(rounded) < ldexp(1, f.bias + 1) ? rounded : copysign(INFINITY, value);
}

double spec_read(const void *array, muster_type type, int64_t i)
{
    if (type == MUSTER_FP32)
        return ((const float *)array)[i];
    format f = format_of(type);
    int bits = ((const uint16_t *)array)[i];
    int one = 1 << f.fraction_bits;
    int exponent = bits % 0x8000 / one;
    int fraction = bits % one;
    double size = ldexp(one + fraction, exponent - f.bias - f.fraction_bits);
    if (exponent == 0)
        size = ldexp(fraction, 1 - f.bias - f.fraction_bits);
    if (exponent == 2 * f.bias + 1)
        size = fraction ? NAN : INFINITY;
    return bits >= 0x8000 ? -size : size;
}

void spec_write(void *array, muster_type type, int64_t i, double value)
{
    if (type == MUSTER_FP32) {
        ((float *)array)[i] = (float)value;
        return;
    }
    format f = format_of(type);
    double size = fabs(spec_round(value, type));
    int one = 1 << f.fraction_bits;
    int bits = (2 * f.bias + 1) * one + (isnan(size) ? 1 : 0);
    if (isfinite(size)) {
        int exponent = exponent_of(size, f);
        bits = (exponent + f.bias - 1) * one + (int)ldexp(size, f.fraction_bits - exponent);
    }
    ((uint16_t *)array)[i] = (uint16_t)(bits + (signbit(value) ? 0x8000 : 0));
}

static double correction(const muster_group *h, double beta)
{
    return h->flags & MUSTER_NO_BIAS_CORRECTION ? 1 : 1 - pow(beta, (double)h->step);
}

static double with_decay(double x, const spec_element *e, const muster_group *h)
{
    return h->weight_decay == 0 ? x : x + h->weight_decay * e->weight;
}

static void moments(spec_element *e, const muster_group *h, double g)
{
    e->state[0] = h->beta1 * e->state[0] + (1 - h->beta1) * g;
    e->state[1] = h->beta2 * e->state[1] + (1 - h->beta2) * g * g;
}

static void adam(spec_element *e, const muster_group *h, double g)
{
    if (h->flags & MUSTER_DECOUPLED_DECAY)
        e->weight *= 1 - h->lr * h->weight_decay;
    else
        g = with_decay(g, e, h);
    moments(e, h, g);
    double mean = e->state[0] / correction(h, h->beta1);
    double square = e->state[1] / correction(h, h->beta2);
    e->weight -= h->lr * mean / (sqrt(square) + h->eps);
}

static void adagrad(spec_element *e, const muster_group *h, double g)
{
    g = with_decay(g, e, h);
    e->state[0] += g * g;
    double lr = h->lr / (1 + (double)(h->step - 1) * h->lr_decay);
    e->weight -= lr * g / (sqrt(e->state[0]) + h->eps);
}

static void lion(spec_element *e, const muster_group *h, double g)
{
    double mix = h->beta1 * e->state[0] + (1 - h->beta1) * g;
    double sign = isnan(mix) ? mix : (mix > 0) - (mix < 0);
    e->either_sign = fabs(mix) < 1e-6 * fabs(e->state[0]);
    e->weight = e->weight * (1 - h->lr * h->weight_decay) - h->lr * sign;
    e->state[0] = h->beta2 * e->state[0] + (1 - h->beta2) * g;
}

static void sgd(spec_element *e, const muster_group *h, double g)
{
    g = with_decay(g, e, h);
    if (h->momentum != 0) {
        e->state[0] = h->step == 1 ? g : h->momentum * e->state[0] + (1 - h->dampening) * g;
        g = h->flags & MUSTER_NESTEROV ? g + h->momentum * e->state[0] : e->state[0];
    }
    e->weight -= h->lr * g;
}

static double lamb_update(const spec_element *e, const muster_group *h)
{
    double root = sqrt(e->state[1]) + h->eps;
    return with_decay(root == 0 ? 0 : e->state[0] / root, e, h);
}

static void lamb_weights(spec_element *elements, int64_t n_elems, const muster_group *h)
{
    double weights = 0;
    double updates = 0;
    for (int64_t i = 0; i < n_elems; i++) {
        weights += elements[i].weight * elements[i].weight;
        updates += lamb_update(&elements[i], h) * lamb_update(&elements[i], h);
    }
    double trust = sqrt(weights) / sqrt(updates);
    if (weights == 0 || updates == 0)
        trust = 1;
    else if (!isnan(trust))
        trust = fmin(fmax(trust, h->min_trust), h->max_trust);
    double lr = h->lr * sqrt(correction(h, h->beta2)) / correction(h, h->beta1);
    for (int64_t i = 0; i < n_elems; i++)
        elements[i].weight -= lr * trust * lamb_update(&elements[i], h);
}

void spec_update(spec_element *elements, int64_t n_elems, const muster_group *group,
                 double grad_scale)
{
    static void (*const rules[])(spec_element *, const muster_group *, double) = {
        [MUSTER_ADAM] = adam,    [MUSTER_ADAGRAD] = adagrad, [MUSTER_LION] = lion,
        [MUSTER_LAMB] = moments, [MUSTER_SGD] = sgd,
    };
    double factor = group->flags & MUSTER_MAXIMIZE ? -grad_scale : grad_scale;
    for (int64_t i = 0; i < n_elems; i++)
        rules[group->rule](&elements[i], group, factor * elements[i].grad);
    if (group->rule == MUSTER_LAMB)
        lamb_weights(elements, n_elems, group);
}
