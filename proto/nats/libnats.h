/*
 * nats.c, loaded at its first use, so that a program that never speaks NATS needs neither it nor
 * OpenSSL. Call its functions as rd_nats.natsMsg_Destroy(message).
 */
#ifndef RD_LIBNATS_H
#define RD_LIBNATS_H

#include <nats/nats.h>

#include "proto/base/error.h"

#define RD_NATS_FUNCTIONS(X)                   \
    X(nats_CloseAndWait)                       \
    X(nats_GetLastError)                       \
    X(nats_Open)                               \
    X(natsConnection_Close)                    \
    X(natsConnection_Connect)                  \
    X(natsConnection_Destroy)                  \
    X(natsConnection_FlushTimeout)             \
    X(natsConnection_GetLastError)             \
    X(natsConnection_GetMaxPayload)            \
    X(natsConnection_IsClosed)                 \
    X(natsConnection_Publish)                  \
    X(natsConnection_PublishRequest)           \
    X(natsConnection_QueueSubscribe)           \
    X(natsConnection_Subscribe)                \
    X(natsConnection_SubscribeSync)            \
    X(natsMsg_Destroy)                         \
    X(natsMsg_GetData)                         \
    X(natsMsg_GetDataLength)                   \
    X(natsMsg_GetReply)                        \
    X(natsMsg_GetSubject)                      \
    X(natsMsg_IsNoResponders)                  \
    X(natsOptions_Create)                      \
    X(natsOptions_Destroy)                     \
    X(natsOptions_LoadCATrustedCertificates)   \
    X(natsOptions_LoadCertificatesChain)       \
    X(natsOptions_SetAllowReconnect)           \
    X(natsOptions_SetClosedCB)                 \
    X(natsOptions_SetErrorHandler)             \
    X(natsOptions_SetExpectedHostname)         \
    X(natsOptions_SetName)                     \
    X(natsOptions_SetNoEcho)                   \
    X(natsOptions_SetPingInterval)             \
    X(natsOptions_SetSecure)                   \
    X(natsOptions_SetSendAsap)                 \
    X(natsOptions_SetTimeout)                  \
    X(natsOptions_SetToken)                    \
    X(natsOptions_SetURL)                      \
    X(natsOptions_SetUserCredentialsFromFiles) \
    X(natsOptions_SetUserInfo)                 \
    X(natsOptions_SetWriteDeadline)            \
    X(natsStatus_GetText)                      \
    X(natsSubscription_Destroy)                \
    X(natsSubscription_DrainTimeout)           \
    X(natsSubscription_NextMsg)                \
    X(natsSubscription_WaitForDrainCompletion)

struct rd_libnats {
#define X(name) __typeof__(name) *name;
    RD_NATS_FUNCTIONS(X)
#undef X
};

extern struct rd_libnats rd_nats;

/*
 * Any thread. Fills rd_nats, once; or RINGD_E_UNSUPPORTED, with what to install. Unless the program
 * ignores SIGPIPE, it has to block it around whatever may write to a TLS connection.
 */
int rd_libnats_load(struct rd_error *err);

/* Any thread. Succeeds only once the server has read all that was sent. */
natsStatus rd_nats_flush(natsConnection *connection, int64_t timeout_ms);

/* The server's latest refusal of a subject, which does not come as a reply; or NULL. */
const char *rd_nats_refusal(natsConnection *connection);

#endif
