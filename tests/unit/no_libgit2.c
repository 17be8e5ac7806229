/*
 * Criterion starts libgit2 for every test, for diffs that these tests never ask for. That parses
 * all of the system's certificates, and corrupts the heap when libgit2 and NNG bring different
 * versions of mbedTLS. So these take the place of libgit2's own.
 */
int git_libgit2_init(void);
int git_libgit2_shutdown(void);

int git_libgit2_init(void)
{
    return 1;
}

int git_libgit2_shutdown(void)
{
    return 0;
}
