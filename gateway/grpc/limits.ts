import { MiB } from '#runtime/sizes';

export const MAX_CALLS_PER_CONNECTION = 1024;
export const MAX_CALLS = 50_000;
export const MAX_REQUEST_BYTES = 16 * MiB;
/** Of all the requests that have arrived only in part. */
export const MAX_PARTIAL_REQUEST_BYTES = 256 * MiB;
/** Records, headers, settlements and all else that repeats in one request. */
export const MAX_REQUEST_ITEMS = 500_000;
/** What a client may send ahead on one call, and on one connection. HTTP/2's 64 KiB allows 64 MB/s at a 1 ms round trip. */
export const CALL_WINDOW_BYTES = MiB;
export const CONNECTION_WINDOW_BYTES = 8 * MiB;
/** Before a login. A client may fill its window while its password is being checked. */
export const MAX_LOGIN_BYTES = 2 * CONNECTION_WINDOW_BYTES;

/** Requests of one stream that have been read and whose answers have not gone out. */
export const MAX_UNANSWERED_REQUESTS = 1024;
export const MAX_UNANSWERED_BYTES = 8 * MiB;

/** With their framing, such replies fit the 4 MiB that gRPC's clients accept by default. */
export const MAX_PAGE_BYTES = 3 * MiB;
export const MAX_PAGE_ITEMS = 1000;
export const MAX_DELIVERY_BYTES = MiB;

/** A connection whose other end has vanished is found out by pings, so that its workers and members are let go. */
export const PING_INTERVAL_MS = 20_000;
export const PING_TIMEOUT_MS = 20_000;
/** How long calls get to end when the broker stops. */
export const CLOSE_MS = 5000;
