/** Two of the transactions' error codes are younger than the requests. Older versions get what their clients know. */
import { ErrorCode } from '#protocol/generated/error-codes';

export function withoutFenced(errorCode: number): number {
  return errorCode === ErrorCode.PRODUCER_FENCED ? ErrorCode.INVALID_PRODUCER_EPOCH : errorCode;
}

export function withoutAbortable(errorCode: number): number {
  return errorCode === ErrorCode.TRANSACTION_ABORTABLE ? ErrorCode.INVALID_TXN_STATE : errorCode;
}
