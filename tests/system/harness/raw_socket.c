/* NNG's ipc transport and attach.sock's packets, on bare sockets. */
#include "tests/system/harness/raw_socket.h"

#include <dirent.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

/* What precedes each message. */
struct __attribute__((packed)) envelope {
    uint8_t kind;
    uint64_t len;
    uint32_t request;
};

int connect_to(const char *name, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = PATIENCE_US / 1000000};
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", runtime_path(name));
    cr_assert(connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
                  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0,
              "%s: %s", name, strerror(errno));
    return fd;
}

int raw_dial(void)
{
    char greeting[8] = "\0SP\0\0\x30\0";
    int fd = connect_to("public/ringd.sock", SOCK_STREAM);

    cr_assert(write(fd, greeting, sizeof greeting) == sizeof greeting &&
                  recv(fd, greeting, sizeof greeting, MSG_WAITALL) == sizeof greeting,
              "no handshake: %s", strerror(errno));
    return fd;
}

bool raw_send(int fd, struct bytes message, uint32_t number)
{
    struct envelope envelope = {1, htobe64(4 + message.len), htobe32(0x80000000 | number)};

    return write(fd, &envelope, sizeof envelope) == sizeof envelope &&
           write(fd, message.data, message.len) == (ssize_t)message.len;
}

bool raw_receive(int fd, struct bytes *message, uint32_t *number)
{
    static char data[1 << 20];
    struct envelope envelope;

    errno = 0;
    if (recv(fd, &envelope, sizeof envelope, MSG_WAITALL) != sizeof envelope) {
        cr_assert(errno != EAGAIN, "no reply, yet still connected");
        return false;
    }
    *message = (struct bytes){data, be64toh(envelope.len) - 4};
    *number = be32toh(envelope.request) & 0x7fffffff;
    cr_assert(message->len <= sizeof data);
    return recv(fd, data, message->len, MSG_WAITALL) == (ssize_t)message->len;
}

bool is_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 1;
}

struct bytes attach_frame(const char *kernel, unsigned version)
{
    return frame_of(
        "'kernel': 'ringd', 'type': 'attach'",
        pack(text("{'kernel': '%s', 'lane_version': %u, 'capacity': 8}", kernel, version)));
}

struct frame ask_by_packet(int fd, struct bytes packet, struct rd_fds *fds)
{
    static char answer[128 * 1024];

    ASSERT_EQ(rd_packet_send(fd, packet.data, packet.len, NULL), 0);
    ssize_t len = rd_packet_receive(fd, answer, sizeof answer, fds);
    cr_assert(len > 0, "no answer on attach.sock");
    return wire_parse((struct bytes){answer, (size_t)len}).frame[0];
}

int descriptors_of(pid_t process)
{
    DIR *folder = opendir(text("/proc/%d/fd", process));
    int count = 0;

    while (folder && readdir(folder))
        count++;
    cr_assert(folder && closedir(folder) == 0, "process %d has gone", process);
    return count;
}
