/** gRPC's own services: health, and reflection in both of its versions. */
import { type DescFile, type DescService, fromBinary, toBinary } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import type { Server } from '@grpc/grpc-js';
import { ReflectionService } from '@grpc/reflection';
import { HealthImplementation, service as healthService } from 'grpc-health-check';
import { asBuffer } from '#proto/wire';

function filesOf(services: readonly DescService[]): Buffer[] {
  const files = new Set<DescFile>(services.map((service) => service.file));
  for (const file of files) for (const dependency of file.dependencies) files.add(dependency);
  return [...files].map((file) => asBuffer(toBinary(FileDescriptorProtoSchema, file.proto)));
}

/** protobufjs leaves "Entry" off the type of a map's entries, and Go's protobuf, so grpcurl too, refuses such a file. */
function withMapsMended(bytes: Buffer): Buffer {
  const file = fromBinary(FileDescriptorProtoSchema, bytes);
  for (const message of file.messageType) {
    for (const entry of message.nestedType.filter(
      ({ name, options }) => options?.mapEntry && !name.endsWith('Entry'),
    )) {
      for (const field of message.field) if (field.typeName.split('.').at(-1) === entry.name) field.typeName += 'Entry';
      entry.name += 'Entry';
    }
  }
  return asBuffer(toBinary(FileDescriptorProtoSchema, file));
}

/** Returns the way to tell health checks that the broker is leaving. */
export function addStandardServices(server: Server, services: readonly DescService[]): () => void {
  const names = ['', ...services.map((service) => service.typeName)];
  const health = new HealthImplementation(Object.fromEntries(names.map((name) => [name, 'SERVING'])));
  health.addToServer(server);

  // Of the definition that it is given, reflection reads only the files.
  const { requestType } = healthService.Check!;
  const fileDescriptorProtos = [...filesOf(services), ...requestType.fileDescriptorProtos.map(withMapsMended)];
  new ReflectionService({ all: { ...requestType, fileDescriptorProtos } }).addToServer(server);
  return () => names.forEach((name) => health.setStatus(name, 'NOT_SERVING'));
}
