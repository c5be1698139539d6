/** Which calls count against quotas. gRPC has no throttle times: a call is simply read, or written, more slowly. */
import type { DescMethod } from '@bufbuild/protobuf';
import type { Metadata } from '@grpc/grpc-js';
import { PublishService } from '#proto/generated/weir/v1/publish_pb';
import { QueueService } from '#proto/generated/weir/v1/queue_pb';
import { StreamService } from '#proto/generated/weir/v1/stream_pb';
import { CLIENT_ID_HEADER } from '#proto/wire';

const { publish, publishStream, transact } = PublishService.method;
const { receive, receiveStream } = QueueService.method;
const { read, consume } = StreamService.method;

/** Their requests count. */
export const WRITERS: ReadonlySet<DescMethod> = new Set([publish, publishStream, transact]);
/** Their responses count. What was read from the bucket is counted where it is fetched. */
export const READERS: ReadonlySet<DescMethod> = new Set([receive, receiveStream, read, consume]);

export function clientIdOf(headers: Metadata): string | undefined {
  const text = headers.get(CLIENT_ID_HEADER)[0]?.toString();
  try {
    return text && decodeURIComponent(text);
  } catch {
    return text;
  }
}
