/* A robust mutex would do as well, but keeps its owner's addresses where clients could read. */
#include "proto/wire/liveness.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)

int rd_liveness_open(struct rd_liveness *liveness, struct rd_error *err)
{
    int memfd = memfd_create("ringd-liveness", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    uint32_t *word = memfd < 0 || ftruncate(memfd, sizeof *word)
                         ? MAP_FAILED
                         : mmap(NULL, sizeof *word, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

    if (word == MAP_FAILED) {
        rd_fail_errno(err, "cannot make the liveness word");
        close(memfd);
        return err->status;
    }
    *word = (uint32_t)gettid();
    *liveness = (struct rd_liveness){
        .memfd = memfd,
        .word = word,
        .list = {.list.next = &liveness->entry,
                 .futex_offset = (long)((uintptr_t)word - (uintptr_t)&liveness->entry)},
        .entry.next = &liveness->list.list,
    };
    if (fcntl(memfd, F_ADD_SEALS, SEALS) ||
        syscall(SYS_set_robust_list, &liveness->list, sizeof liveness->list))
        return rd_fail_errno(err, "cannot make the liveness word");
    return RINGD_OK;
}

void rd_liveness_close(struct rd_liveness *liveness)
{
    if (!liveness->word)
        return;
    RD_STORE(*liveness->word, FUTEX_OWNER_DIED, RELAXED);
    syscall(SYS_set_robust_list, NULL, sizeof liveness->list);
    rd_liveness_unmap(liveness->word);
    close(liveness->memfd);
    liveness->word = NULL;
}

const uint32_t *rd_liveness_map(int memfd, struct rd_error *err)
{
    const uint32_t *word = mmap(NULL, sizeof *word, PROT_READ, MAP_SHARED, memfd, 0);

    if (word != MAP_FAILED)
        return word;
    rd_fail_errno(err, "cannot map the daemon's liveness word");
    return NULL;
}

void rd_liveness_unmap(const uint32_t *word)
{
    if (word)
        munmap((void *)word, sizeof *word);
}
