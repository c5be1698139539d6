/** gRPC's own services: health, and reflection in both of its versions. */
import { type DescFile, type DescService, toBinary } from '@bufbuild/protobuf';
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

/** Returns the way to tell health checks that the broker is leaving. */
export function addStandardServices(server: Server, services: readonly DescService[]): () => void {
  const names = ['', ...services.map((service) => service.typeName)];
  const health = new HealthImplementation(Object.fromEntries(names.map((name) => [name, 'SERVING'])));
  health.addToServer(server);

  const healthRequest = healthService.Check!.requestType;
  const weir = { ...healthRequest, fileDescriptorProtos: filesOf(services) };
  new ReflectionService({ weir, healthRequest }).addToServer(server);
  return () => names.forEach((name) => health.setStatus(name, 'NOT_SERVING'));
}
