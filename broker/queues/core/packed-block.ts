/** Rising whole numbers as the gaps between them, in a string: one or two bytes each, where an array takes eight. */
export interface PackedBlock {
  readonly last: number;
  /** Each gap's digits in base 2¹⁵, lowest first. All but its last have `MORE` added. */
  readonly gaps: string;
  readonly first: number;
}

const MORE = 2 ** 15;

export function pack(numbers: readonly number[]): PackedBlock {
  const digits: number[] = [];
  for (let at = 1; at < numbers.length; at++) {
    let gap = numbers[at]! - numbers[at - 1]!;
    for (; gap >= MORE; gap = Math.floor(gap / MORE)) digits.push(MORE + (gap % MORE));
    digits.push(gap);
  }
  return { last: numbers.at(-1)!, gaps: String.fromCharCode(...digits), first: numbers[0]! };
}

export function unpack({ first, gaps }: PackedBlock): number[] {
  const numbers = [first];
  for (let at = 0, number = first, weight = 1; at < gaps.length; at++) {
    const digit = gaps.charCodeAt(at);
    number += (digit % MORE) * weight;
    weight = digit < MORE ? 1 : weight * MORE;
    if (digit < MORE) numbers.push(number);
  }
  return numbers;
}
