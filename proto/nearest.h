/* Finds the word that a misspelt one was meant to be. */
#ifndef RD_NEAREST_H
#define RD_NEAREST_H

/* Start with `struct rd_nearest nearest = {.word = typo};`, then offer each candidate. */
struct rd_nearest {
    const char *word;
    const char *best; /* NULL while no candidate is close enough to suggest */
    unsigned distance;
    char hint[96]; /* "; did you mean 'BEST'?" or empty, to end an error with */
};

/* Case is ignored, and the first of equally close candidates wins. `candidate` is not copied. */
void rd_nearest_offer(struct rd_nearest *nearest, const char *candidate);

#endif
