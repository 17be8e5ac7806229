/* The bits of a state that is some arrays' `length`. The engine reads this file too, as C. */
#ifndef RINGD_KERNEL_LENGTH_H
#define RINGD_KERNEL_LENGTH_H

/* The number of rows in use. Of the bits above, those not named here are the handlers' own. */
#define RINGD_LENGTH_ROWS ((1ull << 56) - 1)

/*
 * Handlers set this once the rows are no longer where they were loaded or appended. A `state put`
 * must then name all the arrays that share the length. Any put of them clears all but the rows.
 */
#define RINGD_LENGTH_REORDERED (1ull << 63)

#endif
