/**
 * Runs a Spring Boot application's scheduled methods under leases.
 *
 * <p>A lease is bound to the thread that runs the method, and to no other: see {@link
 * com.leasedhq.leased.spring.CurrentLease}.
 */
package com.leasedhq.leased.spring;
