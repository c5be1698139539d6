/** The files that a schema may import without a reference. Confluent's serializers never register them. */
import { type DescFile, clone } from '@bufbuild/protobuf';
import * as wkt from '@bufbuild/protobuf/wkt';
import { parseFile } from './protobuf-parse.ts';

const WELL_KNOWN = new Map(
  Object.entries(wkt)
    .filter(([name]) => name.startsWith('file_'))
    .map(([, file]) => [(file as DescFile).proto.name, (file as DescFile).proto]),
);

/** Known by name only: their messages are taken as having no fields. */
const OUTLINES = new Map(
  Object.entries({
    'confluent/meta': 'message Meta {}',
    'confluent/type/decimal': 'message Decimal {}',
    'google/type/calendar_period': 'enum CalendarPeriod { CALENDAR_PERIOD_UNSPECIFIED = 0; }',
    'google/type/color': 'message Color {}',
    'google/type/date': 'message Date {}',
    'google/type/datetime': 'message DateTime {} message TimeZone {}',
    'google/type/dayofweek': 'enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; }',
    'google/type/decimal': 'message Decimal {}',
    'google/type/expr': 'message Expr {}',
    'google/type/fraction': 'message Fraction {}',
    'google/type/interval': 'message Interval {}',
    'google/type/latlng': 'message LatLng {}',
    'google/type/money': 'message Money {}',
    'google/type/month': 'enum Month { MONTH_UNSPECIFIED = 0; }',
    'google/type/phone_number': 'message PhoneNumber {}',
    'google/type/postal_address': 'message PostalAddress {}',
    'google/type/quaternion': 'message Quaternion {}',
    'google/type/timeofday': 'message TimeOfDay {}',
  }).map(([path, body]) => [
    `${path}.proto`,
    `syntax = "proto3"; package ${path.split('/').slice(0, -1).join('.')}; ${body}`,
  ]),
);

export function builtInFile(name: string): wkt.FileDescriptorProto | undefined {
  const [known, outline] = [WELL_KNOWN.get(name), OUTLINES.get(name)];
  if (known) return clone(wkt.FileDescriptorProtoSchema, known);
  return outline === undefined ? undefined : parseFile(name, outline).file;
}
