/** Imported producers get a range of ids of their own: above Weir's counter, and below the ids of gRPC's producers. */
const IMPORTED_IDS_FROM = 2 ** 51;

export function importedId(sourceId: number): number {
  return IMPORTED_IDS_FROM + (sourceId % IMPORTED_IDS_FROM);
}

export function isImported(producerId: number): boolean {
  return producerId >= IMPORTED_IDS_FROM && producerId < 2 * IMPORTED_IDS_FROM;
}
