/* Edit distance, in which swapping two neighbours is one edit. */
#include "proto/base/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define MAX_WORD_BYTES 64

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static unsigned distance(const char *a, unsigned a_len, const char *b, unsigned b_len)
{
    unsigned edits[MAX_WORD_BYTES + 1][MAX_WORD_BYTES + 1];

    for (unsigned i = 0; i <= a_len; i++) {
        for (unsigned j = 0; j <= b_len; j++) {
            unsigned best = i + j;

            if (i > 0 && j > 0) {
                best = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                best = MIN(best, edits[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                best = MIN(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = best;
        }
    }
    return edits[a_len][b_len];
}

void rd_suggest(struct rd_suggestion *suggestion, const char *candidate)
{
    unsigned word_len = (unsigned)strnlen(suggestion->word, MAX_WORD_BYTES + 1);
    unsigned len = (unsigned)strnlen(candidate, MAX_WORD_BYTES + 1);
    unsigned edits;

    if (word_len > MAX_WORD_BYTES || len > MAX_WORD_BYTES)
        return;
    edits = distance(suggestion->word, word_len, candidate, len);
    /* Past a third of the letters it is another word, and a wrong hint is worse than none. */
    if (edits > (MAX(word_len, len) + 1) / 3 || (suggestion->best && edits >= suggestion->distance))
        return;
    suggestion->best = candidate;
    suggestion->distance = edits;
    snprintf(suggestion->hint, sizeof suggestion->hint, "; did you mean '%s'?", candidate);
}
