package com.leasedhq.leased;

/** Where one call of {@link LeasedClient#lead} stands. */
public enum Status {
  /** The service answers, and it is someone else's turn. */
  STANDBY,
  /** The lease is held. */
  LEADING,
  /** No instance answers, so it is not known whether anyone leads. */
  UNREACHABLE,
  /** The call is over. */
  IDLE
}
