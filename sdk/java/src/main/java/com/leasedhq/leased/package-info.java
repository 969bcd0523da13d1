/**
 * Leases, leader election and fenced writes on MongoDB, through the leased service. Start at {@link
 * com.leasedhq.leased.LeasedClient}.
 *
 * <p>A lease renews itself on a thread of its own, and gives itself up before the service can grant
 * it to anyone else. It cannot stop code that ignores the loss: only {@link
 * com.leasedhq.leased.Lease#write} is fenced.
 */
package com.leasedhq.leased;
