/* Finds the word that a misspelt one was meant to be. */
#ifndef RD_SUGGEST_H
#define RD_SUGGEST_H

/* Start with `struct rd_suggestion s = {.word = typo};`, then call rd_suggest() for each name. */
struct rd_suggestion {
    const char *word;
    const char *best; /* NULL while no candidate is close enough to suggest */
    unsigned distance;
    char hint[96]; /* "; did you mean 'BEST'?" or empty, to end an error with */
};

/* Case is ignored, and the first of equally close candidates wins. `candidate` is not copied. */
void rd_suggest(struct rd_suggestion *suggestion, const char *candidate);

#endif
