/*
 * Messages to other kernels and to topics, by the routes that the manifest names. Route NAME
 * carries a NAME_message. The key picks a keyed target's actor, and is its ringd_key() in any case.
 */
#ifndef RINGD_KERNEL_ROUTES_H
#define RINGD_KERNEL_ROUTES_H

/*
 * RINGD_SEND(ctx, route, key, &message, elements...). Collective, and a barrier. Sends a copy of
 * the message. Set the `len` of each span, and give a pointer to its elements, in the fields'
 * order. Returns RINGD_OK, or why nothing was sent, such as RINGD_E_FULL. It never waits.
 */
#define RINGD_SEND(ctx, route, key, ...) \
    rd::send<rd::routes::of_##route, true>(ctx, key, __VA_ARGS__)

/* The same from a single thread. */
#define RINGD_SEND_ALONE(ctx, route, key, ...) \
    rd::send<rd::routes::of_##route, false>(ctx, key, __VA_ARGS__)

/*
 * The same for an event. RINGD_E_UNDELIVERED means that it was published, but that some
 * subscribing kernel had no room for it.
 */
#define RINGD_PUBLISH(ctx, route, key, ...) \
    rd::publish<rd::routes::of_##route, true>(ctx, key, __VA_ARGS__)
#define RINGD_PUBLISH_ALONE(ctx, route, key, ...) \
    rd::publish<rd::routes::of_##route, false>(ctx, key, __VA_ARGS__)

/*
 * Collective, but no barrier. Turns `out` into the route's message and returns it, to be filled in
 * as a reply would be. If the handler returns RINGD_OK, that goes on in place of a reply, and the
 * caller gets the reply of the last kernel.
 */
#define RINGD_FORWARD(ctx, out, route, key) \
    rd::forward<rd::routes::of_##route>((ctx)->rank == 0, (ctx)->message, out, key)

/* The same for message `i` of a batch, from one thread. */
#define RINGD_FORWARD_OF(batch, i, route, key) \
    rd::forward<rd::routes::of_##route>(true, &(batch).messages[i], RINGD_OUT(batch, i), key)

/* The pointer that RINGD_FORWARD_OF returns, for any thread. By itself it forwards nothing. */
#define RINGD_NEXT_OF(batch, i, route) \
    rd::forward<rd::routes::of_##route>(false, nullptr, RINGD_OUT(batch, i), 0)

#endif
